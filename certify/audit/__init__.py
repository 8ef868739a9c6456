"""Questions beyond yes or no: margins, comparisons, generated problems and reports."""
