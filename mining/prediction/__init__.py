"""Link prediction: which links will form, and when."""
