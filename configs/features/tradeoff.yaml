# One strong channel and d weak ones (Tsipras et al. 2019). The radius is 2η unless `eps` is given.
experiment: tradeoff
tradeoff:
  p: 0.9
  eta: 0.2
  d: 400
