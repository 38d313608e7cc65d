# No encoder: an HMM, PMC or PMM reads the words through its own generative word model.
name: none
