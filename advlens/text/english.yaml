# Model-labelled word lists for the word attacks. Negations, function words and number words are protected.
negations: >
  no not never none nothing nobody nowhere neither nor without cannot hardly scarcely barely rarely seldom lack lacks
  lacked lacking absence absent unable non nope fails fail failed failing deny denies denied denying
  nah naw nay nae nuh noo nt nevr nvr neva nevah nevermore noone nothin nuthin nuffin nowt naught nought nix nil
  noway nohow nowise nary withot wout sans dunno innit
# Each of these verbs is a negation when "nt" or "not" is appended, as in "arent" and "donot".
negatable_verbs: >
  ai am are ca can could dare did do does dos dose had has have is may might must need ought sha shall should was were
  will wo would
function_words: >
  a an the this that these those some any each every either both all such other another same own i you he she it we they
  me him her us them my your his its our their mine yours hers myself yourself himself herself itself ourselves
  themselves who whom whose which what when where why how there here and or but so yet because although though while
  if unless than then as about above across after against along among around at before behind below between beyond by
  despite down during except for from in inside into like near of off on onto out outside over since through to toward
  towards under until up upon via with within is are was were am be been being has have had having do does did will
  would can could shall should may might must too only more most less least few many much enough even just
  someone something anyone anything everyone everything else also however
# Their compounds, plurals, regular ordinals and forms with "-ly" and "-fold" are number words too.
cardinals: >
  zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
  eighteen nineteen twenty thirty forty fourty fifty sixty seventy eighty ninety ninty hundred thousand million billion
  trillion quadrillion quintillion zillion gazillion dozen lakh crore umpteen
irregular_number_words: first second third fifth eighth ninth twelfth twelth half halves quarter once twice thrice
multipliers: double triple treble quadruple quintuple
# No word on one side may replace a word on the other. Words are lemmas.
antonyms: >
  good,great,fine,nice,excellent,decent,superior,best,better/bad,poor,awful,terrible,lousy,inferior,worst,worse
  love,like,enjoy,adore,admire/hate,dislike,loathe,despise,detest
  increase,rise,raise,grow,gain,elevate,boost,enhance/decrease,fall,lower,reduce,drop,decline,shrink,diminish
  increase,rise,elevation,growth,excess/reduction,loss,deficiency,shortage improve,recover,heal/worsen,deteriorate,relapse
  high,tall,upper/low,short,lower big,large,huge,major,great,giant/small,little,tiny,minor long,lengthy/short,brief
  strong,powerful,potent/weak,feeble severe,serious,intense/mild,slight,moderate acute/chronic benign/malignant
  fast,quick,rapid,quickly,rapidly,sudden/slow,slowly,gradual early,earlier/late,later old,elderly,ancient/new,young,modern
  start,begin,open,beginning,opening,onset,initiate/end,stop,finish,close,ending,cease,discontinue,withdraw
  win,succeed,success,winner,victory,triumph,hit/lose,failure,loser,defeat,flop,miss find,keep/lose
  true,real,right,correct,genuine/false,fake,wrong right/left easy,simple/hard,difficult,complex,impossible soft/hard,loud
  happy,glad,joy,cheerful/sad,sorrow,miserable laugh,smile/cry,weep comedy,comic/tragedy,tragic funny/serious,sad
  rich,wealthy/poor cheap/expensive full/empty light,bright/dark,heavy,dim hot,warm/cold,cool wet/dry thick,fat/thin
  deep,profound/shallow wide,broad/narrow clean/dirty safe/dangerous,toxic healthy,well/sick,ill alive,live,life,birth/dead,die,death
  smart,clever,intelligent,wise/stupid,dumb,foolish beautiful,pretty/ugly interesting,exciting/boring,dull fresh/stale
  positive/negative maximum,maximal/minimum,minimal common,frequent,usual,often,always,frequently,usually/rare,sometimes,occasional,occasionally
  give,send,sell,lend/take,receive,buy,borrow come,arrive,enter/go,leave,exit push/pull remember/forget ask,question/answer
  accept,allow,include,agree/reject,forbid,exclude,refuse cause,induce,trigger,produce/prevent,treat,cure,inhibit,block
  friend,hero/enemy,villain war/peace day,morning/night,evening summer/winter past/future,present top/bottom
  north/south east/west inner,internal,interior/outer,external,exterior public/private black/white pleasure/pain
  strength,advantage,virtue/weakness,flaw,vice sweet/bitter,sour best/worst simple/complicated
  man,male,boy,father,son,brother,husband,king,actor,guy,dad,uncle,boyfriend/woman,female,girl,mother,daughter,sister,wife,queen,actress,lady,mom,aunt,girlfriend
  child,kid,infant,baby/adult,parent patient/doctor,physician,nurse
