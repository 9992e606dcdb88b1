"""Where rows are kept, and how windows are drawn from them."""
