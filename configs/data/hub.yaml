# A dataset on the Hugging Face Hub, or in a folder that is laid out like one.
_target_: pmmtorch.data.load_hub
name: hub
path: ???              # OWNER/NAME, or a folder
config: null
revision: null         # a commit, tag or branch
label_column: null     # such as ner_tags; null finds it
word_column: null
label_names: null      # for tags stored as plain numbers, such as [O, B-PER, I-PER]
scheme: auto           # IOB1, IOB2, BIOES, BILOU, BMES, or null for tags that mark no spans
convert_to: null       # learn in this scheme; answers stay in the source's own
lowercase: false
seed: ${seed}          # draws the held-out sentences
unlabelled: null       # more to learn from, without tags: a file, or rest for what train_size leaves out
