"""The database: handoffs, the audit trail, the vault and stored traces."""
