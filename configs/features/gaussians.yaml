# Two stretched Gaussians (Ilyas et al. 2019).
experiment: gaussians
gaussians:
  mean: [3.0, 0.5]
  variances: [2.0, 0.02]
