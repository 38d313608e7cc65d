# -log q(tags | words)
name: discriminative
weight: 0.0
