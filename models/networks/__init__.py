"""The paper's network, its baselines and the language models, and the components that they are made of."""
