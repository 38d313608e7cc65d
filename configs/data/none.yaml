# No labelled corpus: for distilling on raw text alone.
name: none
