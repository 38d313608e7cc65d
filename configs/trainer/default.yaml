name: default
batch_size: 32          # sentences on average: batches hold equally many words
learning_rate: 5.0e-3   # AdamW's peak: a linear warm-up, then a linear decay to 0 at the last planned epoch
warmup: 0.05            # as a share of the planned steps
betas: [0.9, 0.99]
weight_decay: 0.1
decay_steps: 125        # on words, an epoch with fewer steps gets as much more weight_decay, up to ten times
max_epochs: null        # the planned epochs; null plans default_epochs, or more if min_steps needs them
default_epochs: 8
min_steps: 1000
patience: 4             # stop after this many epochs without a better dev score; the best epoch is kept
threads: 1              # PyTorch's CPU threads; more help only on idle cores, and on busy ones cost dearly
checkpoint_seconds: 30  # between checkpoints; null saves one only on Ctrl-C or SIGTERM
logger: null            # csv, tensorboard, {_target_: a logger's class, its options}, or a list of those

# These, and any other trainer.KEY=VALUE, go to Lightning's Trainer.
accelerator: cpu
devices: 1                   # on each machine; with more than one in all, training uses DDP
num_nodes: 1
precision: 32-true           # or bf16-mixed, 16-mixed
accumulate_grad_batches: 1
gradient_clip_val: 1.0
