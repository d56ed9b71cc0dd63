"""Process-level infrastructure that does not depend on faces, the database or HTTP."""
