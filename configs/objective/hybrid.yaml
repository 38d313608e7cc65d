# -log q(tags | words) - λ log q(words)
name: hybrid
weight: ${generative_weight}
