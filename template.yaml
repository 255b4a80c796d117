AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: leaseguard, a guard for compute rented on Akash and RunPod

Parameters:
  AlertEmail:
    Type: String
    Description: Where alerts go. AWS sends a link that must be followed within two days.
    AllowedPattern: "[^@\\s]+@[^@\\s]+"
    ConstraintDescription: must be an e-mail address
  AkashSigner:
    Type: String
    Description: Whether to create the KMS key ($1 a month) that closes and tops up for your own Akash wallet.
    AllowedValues: ["true", "false"]
    Default: "false"
  Schedules:
    Type: String
    Description: DISABLED stops every scheduled pass, and with them all guarding.
    AllowedValues: [ENABLED, DISABLED]
    Default: ENABLED

Conditions:
  HasSigner: !Equals [!Ref AkashSigner, "true"]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: handler.handler
    Layers: [!Ref Core]
    MemorySize: 512
    Timeout: 180
    LoggingConfig:
      LogGroup: !Ref Logs
    Environment:
      Variables:
        STACK: !Ref AWS::StackName
        TABLE: !Ref Table
        BUCKET: !Ref Bucket
        SIGNING_KEY: !If [HasSigner, !GetAtt SigningKey.Arn, ""]
        # Spelt out, because the workflow and its steps refer to each other.
        PAUSE_WORKFLOW: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-pause

Resources:
  Core:
    Type: AWS::Serverless::LayerVersion
    Properties:
      ContentUri: layers/core
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  # State. It outlives the stack.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: shelf, AttributeType: S}
        - {AttributeName: place, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: shelves
          KeySchema:
            - {AttributeName: shelf, KeyType: HASH}
            - {AttributeName: place, KeyType: RANGE}
          Projection: {ProjectionType: ALL}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      StreamSpecification: {StreamViewType: KEYS_ONLY}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  SigningKey:
    Type: AWS::KMS::Key
    Condition: HasSigner
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: !Sub Signs for ${AWS::StackName} on Akash, under its owners' grants
      KeySpec: ECC_SECG_P256K1
      KeyUsage: SIGN_VERIFY
      KeyPolicy:
        Version: "2012-10-17"
        Statement:
          - Sid: LeaveItToIam
            Effect: Allow
            Principal: {AWS: !Sub "arn:${AWS::Partition}:iam::${AWS::AccountId}:root"}
            Action: kms:*
            Resource: "*"

  # Permissions. Each function has a role of its own, made of those that it needs.

  ReadConfig:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${Bucket.Arn}/config/*"}
          # Without this, S3 reports a config that was never pushed as forbidden.
          - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt Bucket.Arn}

  UseTable:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - dynamodb:GetItem
              - dynamodb:BatchGetItem
              - dynamodb:Query
              - dynamodb:PutItem
              - dynamodb:DeleteItem
              - dynamodb:ConditionCheckItem
            Resource: [!GetAtt Table.Arn, !Sub "${Table.Arn}/index/shelves"]

  ReadProviders:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/leaseguard/${AWS::StackName}/read/*

  WriteProviders:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/leaseguard/${AWS::StackName}/write/*

  SignTransactions:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasSigner
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: [kms:GetPublicKey, kms:Sign], Resource: !GetAtt SigningKey.Arn}

  StartWorkflows:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: states:StartExecution
            Resource:
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-pause

  # The passes. A late or failed one is not retried: the next is a minute away.

  PollEscrow:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/poll_escrow
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - !Ref ReadProviders
        - !Ref StartWorkflows
        - !If [HasSigner, !Ref SignTransactions, !Ref AWS::NoValue]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        EachMinute:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules}

  ReconcileLeases:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/reconcile_leases
      Policies: [!Ref ReadConfig, !Ref UseTable, !Ref ReadProviders, !Ref StartWorkflows]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        EachMinute:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules}

  TickBudgets:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/tick_budgets
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - !Ref StartWorkflows
        - Statement:
            - Effect: Allow
              Action: states:DescribeExecution
              Resource:
                - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-pause:*
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        EachMinute:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules}

  # Workflows

  Pause:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/pause
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - !Ref ReadProviders
        - !Ref WriteProviders
        - !If [HasSigner, !Ref SignTransactions, !Ref AWS::NoValue]
        - !Ref StartWorkflows

  PauseWorkflow:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-pause
      DefinitionUri: functions/pause/pause.asl.json
      DefinitionSubstitutions:
        Steps: !GetAtt Pause.Arn
      Policies:
        - Statement:
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt Pause.Arn}

  # The API. Plain resources, because the local stack does not route a Serverless::HttpApi.

  Api:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/api
      Timeout: 29
      Policies: [!Ref ReadConfig, !Ref UseTable, !Ref StartWorkflows]

  Gateway:
    Type: AWS::ApiGatewayV2::Api
    Properties:
      Name: !Ref AWS::StackName
      ProtocolType: HTTP

  GatewayIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref Gateway
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt Api.Arn
      PayloadFormatVersion: "2.0"

  GatewayRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Gateway
      RouteKey: $default
      Target: !Sub integrations/${GatewayIntegration}

  GatewayStage:
    Type: AWS::ApiGatewayV2::Stage
    Properties:
      ApiId: !Ref Gateway
      StageName: $default
      AutoDeploy: true
      DefaultRouteSettings: {ThrottlingRateLimit: 50, ThrottlingBurstLimit: 100}

  GatewayMayCallApi:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Api
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  # Telling people

  Notify:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/notify
      MemorySize: 256
      Timeout: 120
      Environment:
        Variables:
          ALERTS_TOPIC: !Ref Alerts
      Policies:
        - !Ref UseTable
        - Statement:
            - {Effect: Allow, Action: sns:Publish, Resource: !Ref Alerts}
            - Effect: Allow
              Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator, dynamodb:ListStreams]
              Resource: !GetAtt Table.StreamArn
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        EachMinute:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules}

  # Not a SAM event, which would let the role read every stream in the account.
  NotifyOnNewEvents:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref Notify
      EventSourceArn: !GetAtt Table.StreamArn
      StartingPosition: LATEST
      BatchSize: 1000
      MaximumBatchingWindowInSeconds: 3
      MaximumRetryAttempts: 0
      FilterCriteria:
        Filters:
          - Pattern: '{"eventName": ["INSERT"], "dynamodb": {"Keys": {"pk": {"S": ["outbox#"]}}}}'

  Alerts:
    Type: AWS::SNS::Topic

  AlertsPolicy:
    Type: AWS::SNS::TopicPolicy
    Properties:
      Topics: [!Ref Alerts]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OnlyTheGuardPublishes
            Effect: Allow
            Principal: {AWS: !GetAtt NotifyRole.Arn}
            Action: sns:Publish
            Resource: !Ref Alerts

  AlertsByEmail:
    Type: AWS::SNS::Subscription
    Properties: {TopicArn: !Ref Alerts, Protocol: email, Endpoint: !Ref AlertEmail}

  AlertsForSlack:
    Type: AWS::SNS::Subscription
    Properties:
      TopicArn: !Ref Alerts
      Protocol: sqs
      Endpoint: !GetAtt SlackQueue.Arn
      FilterPolicy: {slack: ["true"]}

  # Holds notices while Slack is down.
  SlackQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 345600
      VisibilityTimeout: 120
      SqsManagedSseEnabled: true

  SlackQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref SlackQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sns.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt SlackQueue.Arn
            Condition: {ArnEquals: {aws:SourceArn: !Ref Alerts}}

  PostSlack:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/post_slack
      MemorySize: 256
      Timeout: 60
      Policies:
        - !Ref ReadConfig
        - Statement:
            - Effect: Allow
              Action: ssm:GetParameter
              Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/leaseguard/${AWS::StackName}/slack/*
            - Effect: Allow
              Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
              Resource: !GetAtt SlackQueue.Arn

  PostSlackFromQueue:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref PostSlack
      EventSourceArn: !GetAtt SlackQueue.Arn
      BatchSize: 4
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: 2}

Outputs:
  ApiUrl:
    Description: The base URL of the API
    Value: !GetAtt Gateway.ApiEndpoint
  TableName:
    Value: !Ref Table
  BucketName:
    Value: !Ref Bucket
  AlertsTopic:
    Value: !Ref Alerts
  SigningKeyArn:
    Condition: HasSigner
    Value: !GetAtt SigningKey.Arn
