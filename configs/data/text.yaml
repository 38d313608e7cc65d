# Words without tags, for num_tags=. data=PATH chooses this for raw text, with a sentence a line.
_target_: pmmtorch.data.load_text
name: text
train: ???          # raw text, or a file of words in any format
dev: null           # null holds out a tenth of the training file
test: null          # likewise
word_column: null
lowercase: false
seed: ${seed}       # draws the held-out sentences
unlabelled: null    # more to learn from, without tags: a file, or rest for what train_size leaves out
