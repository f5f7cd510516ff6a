# Model-labelled word lists for the biomedical tagger and its synonyms.
# In a drug or disease vocabulary, but ordinary words in a sentence.
common_words: >
  water family air ice milk egg honey coffee tea salt sugar rice corn wheat fish beef pork lead tin iron silver date
  solution tablet capsule powder ointment gel suspension injection drug medicine agent protein enzyme acid base gas oil
  fat metal element factor receptor marker cell blood plasma serum urine tissue control placebo disease syndrome
  symptom sign illness disorder complication recurrence relapse infant death fit attack fall strain cold stress
  burn bite wound injury accident emergency progression susceptibility antibody antigen dna rna ion mineral complex
  diagnosis prognosis analysis dialysis hemodialysis urinalysis misdiagnosis
# Words that make a concept narrower. A synonym must have the same ones.
qualifiers: >
  acute chronic subacute benign malignant primary secondary congenital acquired familial hereditary idiopathic juvenile
  adult infantile neonatal childhood mild moderate severe left right upper lower anterior posterior bilateral unilateral
  focal generalized diffuse partial complete transient persistent recurrent progressive toxic induced allergic viral
  bacterial non type grade stage alpha beta gamma early late major minor central peripheral systemic local essential
salts: >
  sodium potassium calcium magnesium hydrochloride hcl dihydrochloride hydrobromide sulfate phosphate acetate citrate
  maleate mesylate tartrate succinate fumarate hydrate monohydrate dihydrate trihydrate anhydrous salt disodium
# Interchangeable words.
equivalents: >
  renal/kidney hepatic/liver cardiac/heart pulmonary/lung cutaneous/skin gastric/stomach ocular/eye cerebral/brain
  muscular/muscle tumour/tumor haemorrhage/hemorrhage anaemia/anemia oedema/edema diarrhoea/diarrhea
  leukaemia/leukemia ischaemia/ischemia alfa/alpha
# Units of measure and time. Editing one would change a quantity.
units: >
  mg g kg mcg µg ug ng ml l dl mmol mol meq iu unit units mm cm mmhg percent second seconds minute minutes min hour
  hours h hr day days week weeks month months year years daily weekly monthly hourly yearly dose doses time times
  milligram milligrams gram grams microgram micrograms liter liters litre litres cycle cycles fold old
# After these, a Roman numeral is a number.
numbered_nouns: type types grade stage class phase factor group level
