# pmmtorch distill: `train`, with a teacher's posterior in place of the gold tags.
defaults:
  - train
  - override objective: hybrid   # the KL from the teacher, minus λ log q(words)
  - override head: pmm
  - override data: none
  - _self_

teacher: ???   # a model folder
text: null     # a file with one sentence a line; it adds to the words of `data`, or stands alone
