"""Which processes spend CPU on hidden calls, by sampling."""
