# Model-labelled word classes for the rules in pronouns.py and homographs.py.
gendered_pronouns: he she him her his hers himself herself
abbreviated_titles: mr mrs ms
closed_class: >
  a an the this that these those some any no another each either neither such what whatever which whose who whom
  i you he she it we they me him her us them my your his its our their mine yours hers myself yourself himself herself
  itself ourselves themselves someone somebody something anyone anybody anything everyone everybody everything nothing
  about above across after against along alongside amid among amongst around as at before behind below beneath beside
  besides between beyond by despite down during except for from in inside into like near of off on onto out outside over
  through throughout till to toward towards under underneath unless unlike until up upon via with within without
  and or but nor so yet because although though while whilst whereas if whether when whenever where wherever why how
  since than then is are was were am be been has have had does did do would could should shall isn wasn doesn didn
  again ago ahead alive alone aloud already also always anymore anyway anywhere apart ashore aside asleep awake away
  aboard abroad afterwards halfway both all enough ever everywhere elsewhere forever further here however instead just later
  maybe neither never not now nowhere often once perhaps sometime sometimes somewhere soon there today together
  tomorrow tonight too twice yesterday upstairs downstairs indoors outdoors overboard plenty lots regardless
# "her very own", "her once great career": before a noun phrase these do not end it.
modifiers: >
  very most more much many less least so too rather quite almost pretty well far even still once now then ever never
  often soon already always somewhat just not all only
# These take an object and then a bare verb or an adjective: "makes her look old".
complex_transitive_verbs: >
  let lets letting make makes made making help helps helped helping see sees saw seen seeing watch watches watched
  watching hear hears heard hearing have has had having find finds found finding keep keeps kept keeping leave leaves
  left leaving drive drives drove driving get gets got getting want wants wanted catch catches caught catching consider
  considers considered call calls called calling think thinks thought believe believes set sets render renders
  hold holds held knock knocks knocked turn turns turned imagine remember show shows showing prove proves shoot shot
verbs: >
  be become believe break bring build care change choose come commit cope cry dance deal die do drink eat enjoy escape
  fall feel fight find finish fly forget get give go grow have hear keep kill know laugh learn leave let live look lose
  make meet move overcome pay perform play put raise read realise realize recover remember run save say see seem sing
  sit sleep solve speak stand start stay stop suffer take talk tell think try turn understand use wait walk want watch
  wear win work write act appear sound scream discover struggle come reach open track cross prepare ride
  survive achieve gain regain adjust decide pick pull fit shine sell succeed suspect
adjectives: >
  afraid angry annoying attractive aware beautiful believable busy captive comfortable crazy dead famous free funny
  good guilty happy hostage ill insane interesting irresistible likable mad naked nervous nuts perfect popular pregnant
  prisoner ready responsible rich sad safe sexy sick unable unconscious unhappy vulnerable warm worse wrong better
  bad cute hot nude stupid ugly likeable sympathetic unique special real human unbearable
# These take two objects: "gave her money".
ditransitive_verbs: >
  give gives gave given giving offer offers offered offering tell tells told telling send sends sent sending buy buys
  bought buying teach teaches taught teaching wish wishes wished owe owes owed earn earns earned won cost costs
  pay pays paid lend lends lent charge charges charged grant grants granted deny denies denied hand hands handed ask asks asked asking bring brings brought call calls called
direct_objects: >
  money advice credit time flowers food drugs orders lessons permission hope strength confidence access information
  questions stories lies luck two three four five ten several fame space room trouble nightmares pleasure gifts presents
  letters things stuff names more less much many good great new bad better little enough instructions directions
currencies: dollars bucks pounds euros cents million thousand hundred
# "elected her president"
appointing_verbs: elect elects elected appoint appoints appointed name names named crown crowns crowned vote voted made
offices: president chair chairwoman chairman captain queen king mayor leader director manager head governor ambassador
# "win her back", "take her home", against "behind her back", "in her home".
motion_verbs: >
  get gets got getting win wins won winning bring brings brought bringing take takes took taken taking want wants wanted
  send sends sent sending call calls called follow follows followed following drive drives drove driving walk walks
  walked hold holds held holding pay pays paid love loves loved kiss kisses drag drags dragged lure lures welcome
  welcomes put puts lead leads led pull pulls invite invites escort escorts have give gives carry carries woo
# Nouns and adjectives that look like adverbs or participles.
not_adverbs: >
  family only early lovely elderly daily lonely friendly silly ugly lively deadly holy belly ally likely unlikely lowly
  curly bubbly motherly sickly costly worldly heavenly earthly nightly weekly ghostly homely wily steely chilly saintly
  womanly girly shapely burly reply butterfly bully folly monthly unruly ghastly sprightly surly kindly comely jolly
not_participles: >
  acting singing dancing writing wedding feeling timing upbringing clothing ring king thing darling sibling offspring
  painting training calling ending beginning opening morning evening meeting understanding suffering hearing bearing
  directing casting cooking living drinking longing building earring viewing
# Words that follow the pronoun "his", and never the determiner: "a friend of his who", "his is better".
after_possessive_pronoun: >
  is are was were has have had did does would could should who whom whose which that as but because if when where
  while in on at to for from with by of than the an i you he she it we they about into since until unless although
  though this these those me him them isn wasn doesn didn hasn hadn wouldn couldn
# Verb forms that are rarely nouns or attributive adjectives: "a friend of his told me".
finite_verbs: >
  told said came went gave took got saw knew became began wrote ran sat stood died met made brought bought sent drove
  flew fell grew threw spoke sang swore ate drank forgot wore rode chose broke stole tells says comes gets knows
  becomes begins writes dies seems seemed appears asks asked arrives arrived happens happened owns sees gives brings
  goes makes suggests recommends decides explains sends meets belongs keeps sits stands
# Verb forms that are also nouns or adjectives. They are verbs after a relational noun: "a friend of his works here".
ambiguous_verbs: >
  works lives runs plays calls shows turns takes wants needs likes loves hates thinks finds looks helps tries visits
  drives teaches sells buys offers claims stops moves leaves returns starts uses found left lost won paid kept thought
  heard felt put set shot sold built taught caught held led lent read let hit quit cut named called recommended
  suggested played directed invited offered showed visited helped owned mentioned started needed wanted
  live work come say tell think know
relational_nouns: >
  friend pal buddy buddie mate colleague coworker worker classmate roommate neighbor neighbour acquaintance associate
  cousin relative relation uncle aunt nephew niece brother sister son daughter ancestor student pupil teacher
  client patient customer employee partner girlfriend boyfriend lover flame rival enemy
not_past_tenses: beloved intended betrothed estranged hatred shed sled kindred hundred wounded deceased departed
# "saw her first", "hit her hard": adverbs without -ly.
flat_adverbs: first last next hard late early fast tight close straight daily weekly earlier long better best
time_nouns: >
  night day week weekend month year time morning afternoon evening summer autumn fall winter spring season semester
  hour minute decade christmas monday tuesday wednesday thursday friday saturday sunday january february march april
  may june july august september october november december
weekdays: monday tuesday wednesday thursday friday saturday sunday
# After these, a time expression is a noun phrase: "spent her last night", "on her last day".
time_governors: >
  on in during until till since before after throughout is was be been s and but that when spend spends spent spending
  enjoy enjoys enjoyed enjoying start starts started begin begins began finish finishes finished celebrate celebrates
  celebrated describe describes described recall recalls recalled plan plans planned planning breathe breathes breathed
  breathing make makes made making ruin ruins ruined
numbers: >
  one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty forty fifty sixty seventy eighty
  ninety hundred thousand million few
# Before these, a word in upper case is an acronym, and a capitalised pronoun is a symbol: "HE staining", "His residue".
technical_nouns: >
  gene genes protein proteins receptor receptors residue residues tag tags tagged bundle purkinje kinase mutation
  mutations expression overexpression amplification positive negative signaling signalling pathway inhibitor
  inhibitors antibody antibodies stain stains stained staining gas atom atoms ion ions plasma imaging image images
  angiography spectroscopy scan scans scanner patients lesions
# Hyphenated to a pronoun, these form a symbol or a fixed compound: "His-tagged", "Gly-His", "He-Ne", "he-man".
symbol_affixes: >
  tag tags tagged purkinje bundle neu ne cd positive negative stained anti poly man men ala arg asn asp cys gln glu gly
  ile leu lys phe pro ser thr trp tyr val
# In upper case, these are acronyms even beside another upper-case word: "LAD STEMI".
acronyms: lad ali gal sir son tim tom ron ann eva leo meg
street_types: >
  street st road rd avenue ave boulevard blvd lane ln drive square highway hwy parkway terrace plaza
place_types: >
  island islands county river bay harbor harbour valley mountains township bridge station airport college university
  hospital library museum stadium
# These are also surnames, so they need a house number or a preposition: "12 King Lane", but "starring Diane Lane".
place_surnames: lane bay river harbour harbor college bridge
