"""Operations on proposals within one transaction: intake, promotion, gates, leases and wait reasons."""
