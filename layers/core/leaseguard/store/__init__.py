"""DynamoDB keys and conditions stop here."""
