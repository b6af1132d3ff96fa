"""Pure, tracker-independent rules that derive verdicts from an issue snapshot."""
