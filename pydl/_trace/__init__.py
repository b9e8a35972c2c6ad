"""Looking inside a model: its graph, its layers, and where its time goes."""
