"""The trusted core: evidence, the certificate file and the checker."""
