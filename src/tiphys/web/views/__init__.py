"""What the regions of the pages show, worked out from the service functions for their templates."""
