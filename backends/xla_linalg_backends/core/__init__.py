"""Operations, their contract and their planning, for any array library."""
