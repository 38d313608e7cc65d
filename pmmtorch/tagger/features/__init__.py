"""The classical CRF: scores that are linear in sparse features of the sentence, trained in full batch."""
