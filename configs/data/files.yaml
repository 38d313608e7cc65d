# Your own column files, CoNLL-U, CSV, TSV or JSONL. data=PATH is short for data=files data.train=PATH.
_target_: pmmtorch.data.load_files
name: files
train: ???             # a file, or a folder of splits
dev: null              # null holds out a tenth of the training file
test: null             # likewise
label_column: null     # counted from 0, or a name such as xpos; null finds it
word_column: null
sentence_column: null  # a table's sentence ids
label_names: null      # for tags stored as plain numbers, such as [O, B-PER, I-PER]
scheme: auto           # IOB1, IOB2, BIOES, BILOU, BMES, or null for tags that mark no spans
convert_to: null       # learn in this scheme; answers stay in the source's own
lowercase: false
seed: ${seed}          # draws the held-out sentences
unlabelled: null       # more to learn from, without tags: a file, or rest for what train_size leaves out
