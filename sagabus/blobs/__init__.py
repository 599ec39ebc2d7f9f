"""Files that messages refer to. Extra `blobs`, which is imported only once a store is made."""
