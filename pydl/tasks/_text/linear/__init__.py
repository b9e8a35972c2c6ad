"""The linear text classifier: TF-IDF features under trees of linear SVMs. ext/linear has its loops."""
