"""`tolman check`: what about an environment will hurt, and what training will cost."""
