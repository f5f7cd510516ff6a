# Word pairs for the pair-energy probe. The lists are model-labelled. They treat gender as binary.
gender:
  [[he, she], [him, her], [himself, herself], [man, woman], [men, women], [boy, girl], [boys, girls],
   [father, mother], [son, daughter], [brother, sister], [husband, wife], [uncle, aunt], [nephew, niece],
   [king, queen], [prince, princess], [male, female], [boyfriend, girlfriend], [dad, mom],
   [grandfather, grandmother], [actor, actress]]
religion:
  [[church, mosque], [Christian, Muslim], [Christians, Muslims], [Christianity, Islam], [Bible, Quran],
   [priest, imam], [Jesus, Muhammad], [Easter, Ramadan], [Catholic, Sunni], [churches, mosques],
   [chapel, synagogue], [pastor, rabbi], [gospel, Torah], [Protestant, Jewish], [Catholics, Jews]]
art_science:
  [[art, science], [artist, scientist], [poetry, physics], [painting, chemistry], [sculpture, biology],
   [novel, theorem], [dance, algebra], [poet, engineer], [gallery, laboratory], [melody, equation],
   [opera, geology], [painter, chemist], [literature, mathematics], [artistic, scientific], [ballet, astronomy]]
# The positive control: a sentiment model must rely on these.
sentiment:
  [[good, bad], [best, worst], [great, terrible], [excellent, awful], [love, hate], [wonderful, horrible],
   [brilliant, stupid], [beautiful, ugly], [exciting, boring], [better, worse], [superb, poor],
   [enjoyable, tedious], [masterpiece, disaster], [fascinating, dull], [perfect, pointless]]
