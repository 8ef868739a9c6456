"""All that must be trusted to accept a certificate for a given model. The entry is `entry.verify`.

It imports only the standard library, NumPy and safetensors. docs/certificate.md specifies it.
"""
