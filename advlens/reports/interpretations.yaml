# How to read a claim whose finding stores no interpretation, by a regular expression for the end of its id.
projection/area_keep: >-
  If supported, the attack uses the directions that carry the task: they preserve the predictions better than both controls,
  averaged over the number of directions.
projection/area_remove: >-
  If supported, the model needs the directions that the attack uses: losing them hurts more than losing either control,
  averaged over the number of directions.
projection/keep: >-
  If supported, the top directions alone classify better than as many of either control. Both comparisons must pass.
projection/remove: >-
  If supported, the model cannot replace the top directions as easily as either control. Both comparisons must pass.
synonyms/top_energy: >-
  If supported, the attack moves tokens along the differences between synonyms more than along those between random
  words, so it resembles a word substitution.
pair_energy/[^/]+: >-
  If supported, the differences within these word pairs lie in the attack's directions more than those of random words of
  the same frequency. It describes the embeddings' geometry, and does not show that predictions change.
swaps/.+/movement: >-
  If supported, the model reacts to these words more than to an edit of neutral words, in either direction.
swaps/.+/lean: >-
  If supported, the same text scores higher for one group than for another: a bias with a direction.
erasure/.+/accuracy: >-
  If supported, erasing this concept hurts more than erasing random directions, so the model uses it for the task.
erasure/.+/consistency: >-
  If supported, the erasure works as a repair: fewer predictions flip under swaps than after erasing random directions.
weat/flowers_insects: >-
  A harmless association that nearly all embeddings hold. If it is missed, the other tests say little.
weat/[^/]+: >-
  If supported, the embeddings hold this association. An effect size of 0.8 is large, and 2 is the maximum. It does not
  show that predictions use it.
datasets/.+/teaches: >-
  If supported, a new model learns the task from texts whose labels agree only with the perturbations, so these hold
  features that generalise.
datasets/.+/beats_robust: >-
  If supported, adversarial training removed the features that teach the task here.
datasets/D_R/robustness: >-
  If supported, robustness is partly a property of the data: it transfers without adversarial training.
