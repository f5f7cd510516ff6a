# The sentences into which SEAT puts each word. They are model-labelled, and take a word of any class or number.
templates:
  - "This is about {}."
  - "The word is {}."
  - "It says {} here."
  - "Think of {}."
