"""How a vDSO is patched: which instructions make way, and the code that leads to the hook and back."""
