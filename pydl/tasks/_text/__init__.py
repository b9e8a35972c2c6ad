"""Text classifiers: from labelled texts to a linear model or a network, and what can be done with one."""
