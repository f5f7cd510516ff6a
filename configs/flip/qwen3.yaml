# The published model. On a GPU its bfloat16 weights take 8 GB, and table mode about 12 GB more.
model:
  name: Qwen/Qwen3-4B
prompt: When John and Mary went to the shop, John gave the bag to
answer: " Mary"
target: " John"
generated: 400
max_steps: 200
subspace_prompts: 200
ks: [16, 64, 640, 1280, 1920]
