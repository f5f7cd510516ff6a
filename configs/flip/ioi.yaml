# The indirect-object prompt, and 200 more of its kind.
model:
  name: HuggingFaceTB/SmolLM2-135M
prompt: When John and Mary went to the shop, John gave the bag to
target: " John"
generated: 200
