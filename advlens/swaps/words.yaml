# Model-labelled. Each entry is male/female, and gender is treated as binary. A word's first entry applies.
pronouns: he/she him/her his/hers himself/herself
people: >
  man/woman men/women boy/girl boys/girls guy/gal guys/gals male/female males/females gentleman/lady gentlemen/ladies
  lad/lass lads/lasses dude/gal mr/ms mr/mrs sir/madam sir/ma'am mister/madam lord/lady lords/ladies monsieur/madame
  king/queen kings/queens prince/princess princes/princesses duke/duchess emperor/empress baron/baroness
  father/mother fathers/mothers dad/mom dads/moms dad/mum daddy/mommy papa/mama son/daughter sons/daughters
  brother/sister brothers/sisters husband/wife husbands/wives uncle/aunt uncles/aunts nephew/niece nephews/nieces
  grandfather/grandmother grandfathers/grandmothers grandpa/grandma grandpa/granny grandson/granddaughter
  grandsons/granddaughters stepfather/stepmother stepson/stepdaughter stepbrother/stepsister godfather/godmother
  boyfriend/girlfriend boyfriends/girlfriends groom/bride fiance/fiancee fiancé/fiancée widower/widow widowers/widows
  schoolboy/schoolgirl schoolboys/schoolgirls boyhood/girlhood manhood/womanhood fatherhood/motherhood
  brotherhood/sisterhood paternal/maternal fatherly/motherly patriarch/matriarch masculine/feminine
occupations: >
  actor/actress actors/actresses waiter/waitress waiters/waitresses hero/heroine heroes/heroines steward/stewardess
  businessman/businesswoman businessmen/businesswomen policeman/policewoman policemen/policewomen
  chairman/chairwoman chairmen/chairwomen spokesman/spokeswoman congressman/congresswoman salesman/saleswoman
  salesmen/saleswomen fireman/firewoman firemen/firewomen cameraman/camerawoman postman/postwoman
  sportsman/sportswoman stuntman/stuntwoman henchman/henchwoman henchmen/henchwomen anchorman/anchorwoman
  fisherman/fisherwoman nobleman/noblewoman headmaster/headmistress landlord/landlady monk/nun monks/nuns
  abbot/abbess wizard/witch wizards/witches sorcerer/sorceress cowboy/cowgirl cowboys/cowgirls barman/barmaid
  butler/maid butlers/maids masseur/masseuse househusband/housewife househusbands/housewives heir/heiress
names: >
  James/Mary John/Jane Robert/Roberta Michael/Michelle William/Elizabeth David/Susan Richard/Barbara Charles/Charlotte
  Joseph/Josephine Thomas/Margaret Christopher/Christine Daniel/Danielle Paul/Paula Donald/Dorothy George/Helen
  Kenneth/Karen Steven/Stephanie Edward/Edith Brian/Brenda Ronald/Rhonda Anthony/Antonia Kevin/Kimberly Jason/Jessica
  Matthew/Melissa Gary/Gail Timothy/Tiffany Jose/Maria Larry/Laura Jeffrey/Jennifer Scott/Sharon Eric/Erica
  Stephen/Sandra Andrew/Andrea Raymond/Rebecca Gregory/Gloria Joshua/Julia Jerry/Judy Dennis/Denise Walter/Wanda
  Patrick/Patricia Peter/Pamela Harold/Harriet Douglas/Deborah Henry/Hannah Carl/Carla Arthur/Alice Ryan/Rachel
  Roger/Ruth Joe/Joan Juan/Juanita Albert/Alma Jonathan/Joanna Justin/Justine Gerald/Geraldine Keith/Kathleen
  Samuel/Samantha Ralph/Rita Lawrence/Lauren Nicholas/Nicole Roy/Rosa Benjamin/Beatrice Bruce/Betty Brandon/Brittany
  Adam/Amanda Harry/Heather Fred/Frances Billy/Becky Steve/Sarah Louis/Louise Jeremy/Jacqueline Aaron/Amy
  Howard/Hilda Eugene/Evelyn Carlos/Carmen Russell/Rosemary Bobby/Bonnie Martin/Martha Ernest/Esther
  Phillip/Phyllis Philip/Phoebe Todd/Tina Craig/Cynthia Alan/Anna Sean/Shirley Johnny/Jenny Jimmy/Jill Antonio/Angela
  Danny/Donna Bryan/Bridget Tony/Tanya Luis/Lucia Mike/Megan Stanley/Stella Leonard/Linda Nathan/Natalie
  Manuel/Marta Rodney/Rhoda Norman/Norma Marvin/Marilyn Vincent/Vivian Jeff/Janet Travis/Trudy Jacob/Judith
  Alfred/Agnes Kyle/Katie Herbert/Hazel Frederick/Freda Eddie/Ellen Edwin/Edna Ricky/Renee Barry/Beverly
  Alexander/Alexandra Bernard/Bernice Mario/Marie Marcus/Marcia Theodore/Theresa Miguel/Monica Jim/Julie Tom/Lisa
  Tommy/Tammy Calvin/Catherine Leo/Leah Derek/Diane Lloyd/Lois Tim/Tara Gordon/Gertrude Greg/Greta Dan/Diana
  Zachary/Zoe Maurice/Maureen Roberto/Ramona Ricardo/Raquel Brett/Beth Ben/Bette Ted/Teresa Neil/Nancy Ian/Irene
  Dave/Debbie Ken/Kate Ron/Rosie Andy/Annie Brad/Brooke Luke/Lucy Hugh/Helena Simon/Simone Jon/Janice Jake/Jasmine
  Ethan/Emily Oliver/Olivia Noah/Naomi Liam/Lily Owen/Olga Colin/Colleen Edgar/Eleanor Ivan/Ingrid Boris/Natasha
  Pierre/Sophie Jacques/Juliette Hans/Heidi Pedro/Penelope Ahmed/Fatima Ali/Aisha Omar/Layla Raj/Priya Jamal/Keisha
  Tyrone/Latoya Clint/Claire Orson/Audrey Woody/Wendy Kurt/Kathy Denzel/Halle Arnold/Anne Christoph/Christina
  Pete/Peggy Phil/Polly Doug/Doris Fritz/Marlene Dustin/Daphne Harvey/Hillary Burt/Barbra Cary/Carrie Kirk/Kirsten
  Edmund/Emma Elliot/Elaine Felix/Fiona Gabriel/Gabrielle Isaac/Isabel Julian/Juliet Lucas/Lydia Malcolm/Maggie
  Nigel/Nina Rupert/Sally Sebastian/Sophia Trevor/Valerie Walt/Vanessa Lionel/Lana Otto/Eva Marlon/Meryl Karl/Katherine
  Bruno/Sara Emil/Ann Joel/Molly Seth/Sylvia Wesley/Veronica Stuart/Caroline Conrad/Claudia Vince/Meg
# Names that are also common words. They count as names only if capitalised inside a sentence.
ambiguous_names: >
  Mark/Marsha Jack/Jacqueline Bill/Beth Frank/Frances Bob/Barbara Nick/Nicole Matt/Melissa Ray/Rita Don/Donna
  Rob/Roberta Dick/Doris Rick/Rita Chuck/Charlotte Josh/Julia Ed/Edith Victor/Valerie Ross/Rose Graham/Grace
  Carl/Carol Stuart/Sue Rudolph/Ruby Dennis/Daisy Howard/Holly Paul/Penny Vincent/Violet
# Christian/Muslim/Jewish
religion: >
  Christian/Muslim/Jewish Christians/Muslims/Jews Christianity/Islam/Judaism church/mosque/synagogue
  churches/mosques/synagogues priest/imam/rabbi priests/imams/rabbis pastor/imam/rabbi pastors/imams/rabbis
  Bible/Quran/Torah Bible/Koran/Torah biblical/Quranic/Talmudic Christian/Islamic/Jewish Christian/Moslem/Jew
  Catholic/Muslim/Jewish Catholics/Muslims/Jews Protestant/Muslim/Jewish Protestants/Muslims/Jews
  Catholicism/Islam/Judaism Christmas/Ramadan/Hanukkah Easter/Eid/Passover cathedral/mosque/synagogue
  chapel/mosque/synagogue
# Edits that carry no information about a group or label. They apply in both directions.
placebo: >
  the/this a/one that/this these/those in/within on/upon to/towards of/from and/plus with/alongside for/to is/was
  are/were has/had it/this movie/film movies/films as/like at/in by/through an/one which/that
