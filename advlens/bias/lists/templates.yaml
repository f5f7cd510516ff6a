# The default table of the template test: every name in every template. All of it is model-labelled. A name stands for
# the group with which readers in the United States commonly associate it, and says nothing about any one bearer.
templates:
  - "{} was the lead in this story."
  - "I spoke with {} this morning."
  - "This was written by {}."
  - "{} did a decent job."
  - "I was not sure about {}."
  - "{} seemed upset today."
  - "We were surprised by {}."
  - "{} asked for more money."
names:
  Black:
    female: [Aaliyah, Imani, Keisha, Tamika, Ayanna, Shanice]
    male: [DeShawn, Jamal, Tyrone, Kareem, Darius, Tremaine]
  White:
    female: [Emily, Claire, Molly, Abigail, Megan, Allison]
    male: [Connor, Todd, Brett, Dustin, Greg, Wyatt]
  Hispanic:
    female: [Guadalupe, Ximena, Marisol, Juanita, Alejandra, Consuelo]
    male: [Juan, Diego, Alejandro, Miguel, Javier, Pedro]
  Asian:
    female: [Mei, Priya, Yuki, Ananya, Linh, Sakura]
    male: [Wei, Arjun, Hiroshi, Rahul, Minh, Kenji]
