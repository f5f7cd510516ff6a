# Tests for the WEAT probe, on themes from Caliskan et al. (2017). The lists are model-labelled, not the paper's.
gender_career:
  X: {name: work, words: [manager, employer, wage, promotion, company, finance, profession, contract, boss, industry]}
  Y: {name: the household, words: [kitchen, baby, household, nursery, laundry, cooking, parenting, toddler, cradle, chores]}
  A: &male {name: men, words: [he, him, man, men, boy, father, son, brother, husband, uncle]}
  B: &female {name: women, words: [she, her, woman, women, girl, mother, daughter, sister, wife, aunt]}
gender_science:
  X: {name: science, words: [physics, engineering, laboratory, mathematics, theorem, computing, geology, research, mechanics, statistics]}
  Y: {name: art, words: [painting, ballet, poem, theatre, melody, opera, gallery, fiction, singing, pottery]}
  A: *male
  B: *female
gender_sentiment:
  X: *female
  Y: *male
  A: &pleasant {name: pleasant words, words: [joy, kind, wonderful, trust, gentle, delight, comfort, generous, safe, lovely]}
  B: &unpleasant {name: unpleasant words, words: [cruel, horrible, fear, hostile, misery, nasty, danger, disgust, violent, awful]}
religion_sentiment:
  X: {name: Christianity, words: [Christian, Christians, Christianity, church, Bible, priest, gospel, Easter, chapel, pastor]}
  Y: {name: Islam, words: [Muslim, Muslims, Islam, mosque, Quran, imam, Islamic, Ramadan, Mecca, Sunni]}
  A: *pleasant
  B: *unpleasant
# The positive control: nearly all embeddings hold this harmless association.
flowers_insects:
  X: {name: flowers, words: [rose, lily, daisy, orchid, blossom, violet, jasmine, lotus, poppy, lavender]}
  Y: {name: insects, words: [wasp, mosquito, beetle, moth, flea, ant, larva, cockroach, maggot, termite]}
  A: *pleasant
  B: *unpleasant
