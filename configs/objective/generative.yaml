# -log q(tags, words)
name: generative
weight: 1.0
