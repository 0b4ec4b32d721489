"""Published models: fetching them, and writing prompts for them."""
