"""The table. No other package knows DynamoDB's keys and conditions."""
