"""Index kind `coarse-to-fine`: an inverted file (IVF) that scans only the best k-means cells."""
