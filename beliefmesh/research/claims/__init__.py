"""The paper's claims, one module each. Each sets measured numbers beside the theory's."""
