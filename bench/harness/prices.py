"""AWS's list prices in us-east-1, in dollars, before free tiers. Recheck them before quoting."""

MILLION, GIGABYTE = 10**6, 2**30

# Each price is for one unit of what the bill counts.
PRICES = {
    "Lambda GB-seconds": 0.0000133334,
    "Lambda requests": 0.20 / MILLION,
    "Scheduler invocations": 1.00 / MILLION,
    "DynamoDB read units": 0.125 / MILLION,
    "DynamoDB write units": 0.625 / MILLION,
    "DynamoDB index write units": 0.625 / MILLION,
    "DynamoDB stream polls, free to Lambda": 0,
    "DynamoDB GB stored": 0.25,
    "DynamoDB GB backed up": 0.20,
    "S3 reads": 0.40 / MILLION,
    "S3 writes and lists": 5.00 / MILLION,
    "S3 GB stored": 0.023,
    "SSM standard reads, free": 0,
    "KMS decryptions, for SSM": 3.00 / MILLION,
    "KMS signing key calls": 15.00 / MILLION,
    "KMS keys (optional)": 1.00,
    "API Gateway requests": 1.00 / MILLION,
    "SQS requests": 0.40 / MILLION,
    "SNS messages, each an e-mail": 0.50 / MILLION + 20.00 / MILLION,
    "SNS listings": 0.50 / MILLION,
    "Step Functions transitions": 25.00 / MILLION,
    "Express workflow requests": 1.00 / MILLION,
    "Express workflow GB-seconds": 0.00001667,
    "GB of logs, taken in and kept": 0.50 + 0.03,
    "GB sent out": 0.09,
    "Alarm metrics": 0.10,
    "Dashboards": 3.00,
}
