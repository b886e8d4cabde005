"""The network and its last-writer-wins tables of nodes, edges, texts and labels."""
