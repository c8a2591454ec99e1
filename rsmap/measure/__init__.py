"""What finished maps say: hectares by zone, and change between two of them."""
