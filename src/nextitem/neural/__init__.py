"""Networks, their losses and their one trainer. Nothing else imports torch."""
