AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: leaseguard, a guard for compute rented on Akash, RunPod and Vast.ai

Metadata:
  cfn-lint:
    config:
      ignore_checks: [W1030]  # It judges an empty default in a branch that is then not taken.

Parameters:
  AlertEmail:
    Type: String
    Description: Where alerts go. AWS sends two links, which `leaseguard email confirm` takes within two days.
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
  PassMemory:
    Type: Number
    Description: Megabytes for each scheduled pass. 256 holds 6,000 rentals in each account, and 512 holds 20,000.
    MinValue: 256
    MaxValue: 10240
    Default: 256
  FunctionMemory:
    Type: Number
    Description: Megabytes for the API, and for the steps of a pause or a resume. 512 holds 20,000 rentals in all accounts, and 1024 holds 40,000.
    MinValue: 256
    MaxValue: 10240
    Default: 512
  CloudWatchDashboard:
    Type: String
    Description: Whether to create a dashboard of the guard's own health ($3 a month). Alarms do not need it.
    AllowedValues: ["true", "false"]
    Default: "false"
  ExistingTable:
    Type: String
    Description: Leave this and the next four empty, unless `leaseguard stack reuse` has given you values.
    Default: ""
  ExistingTableStream: {Type: String, Description: The ARN of that table's stream, Default: ""}
  ExistingBucket: {Type: String, Description: The name of a bucket to go on with, Default: ""}
  ExistingKey: {Type: String, Description: The ARN of a signing key to go on with, Default: ""}
  ExistingApi: {Type: String, Description: The id of an HTTP API whose address to keep, Default: ""}

Rules:
  TableComesWhole:
    RuleCondition: !Not [!Equals [!Ref ExistingTable, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref ExistingTableStream, ""]]
        AssertDescription: ExistingTable needs ExistingTableStream. Run `leaseguard stack reuse`.
      - Assert: !Not [!Equals [!Ref ExistingBucket, ""]]
        AssertDescription: ExistingTable needs ExistingBucket, which holds its snapshots. Run `leaseguard stack reuse`.

Conditions:
  MakesTable: !Equals [!Ref ExistingTable, ""]
  MakesBucket: !Equals [!Ref ExistingBucket, ""]
  MakesKey: !And [!Equals [!Ref AkashSigner, "true"], !Equals [!Ref ExistingKey, ""]]
  MakesApi: !Equals [!Ref ExistingApi, ""]
  HasSigner: !Equals [!Ref AkashSigner, "true"]
  HasDashboard: !Equals [!Ref CloudWatchDashboard, "true"]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: handler.handler
    Layers: [!Ref Core]
    MemorySize: !Ref PassMemory
    Timeout: 180
    # Lambda's own three lines for each invocation would be most of the log.
    LoggingConfig: {LogGroup: !Ref Logs, LogFormat: JSON, SystemLogLevel: WARN}
    Environment:
      Variables:
        PYDANTIC_DISABLE_PLUGINS: "1"  # or each cold start searches every package for one
        STACK: !Ref AWS::StackName
        TABLE: !If [MakesTable, !Ref Table, !Ref ExistingTable]
        BUCKET: !If [MakesBucket, !Ref Bucket, !Ref ExistingBucket]
        SIGNING_KEY: !If [HasSigner, !If [MakesKey, !GetAtt SigningKey.Arn, !Ref ExistingKey], ""]
        ALERTS_TOPIC: !Ref Alerts
        ALARMS_TOPIC: !Ref Alarms
        CHAT_QUEUE: !GetAtt ChatQueue.Arn
        PASS_MEMORY: !Ref PassMemory
        FUNCTION_MEMORY: !Ref FunctionMemory
        API_URL: !If [MakesApi, !GetAtt Gateway.ApiEndpoint, !Sub "https://${ExistingApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}"]
        # Spelt out, because a workflow and its steps refer to each other.
        WORKFLOWS: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}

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
    Condition: MakesTable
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
    Condition: MakesBucket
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
      LifecycleConfiguration:
        Rules:
          - Id: InCaseTheSweepIsDown
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}

  SigningKey:
    Type: AWS::KMS::Key
    Condition: MakesKey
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

  # A template has no variables, so these two free parameters stand in for them.

  TableArn:
    Type: AWS::SSM::Parameter
    Properties:
      Type: String
      Value: !If [MakesTable, !GetAtt Table.Arn, !Sub "arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${ExistingTable}"]

  BucketArn:
    Type: AWS::SSM::Parameter
    Properties:
      Type: String
      Value: !If [MakesBucket, !GetAtt Bucket.Arn, !Sub "arn:${AWS::Partition}:s3:::${ExistingBucket}"]

  # Permissions. Each function has a role of its own, made of those that it needs.

  ReadConfig:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${BucketArn.Value}/config/*"}
          # Without this, S3 reports a config that was never pushed as forbidden.
          - {Effect: Allow, Action: s3:ListBucket, Resource: !GetAtt BucketArn.Value}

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
            Resource: [!GetAtt TableArn.Value, !Sub "${TableArn.Value}/index/shelves"]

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

  CallHooks:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/leaseguard/${AWS::StackName}/hooks/*

  SignTransactions:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasSigner
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: [kms:GetPublicKey, kms:Sign], Resource: !If [MakesKey, !GetAtt SigningKey.Arn, !Ref ExistingKey]}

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
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-resume
              - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-look

  # The passes. A late or failed one is not retried: the next is a minute away.

  ReconcileLeases:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/reconcile_leases
      Policies: [!Ref ReadConfig, !Ref UseTable, !Ref ReadProviders, !Ref StartWorkflows]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules, OmitName: true}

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
        Schedule:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules, OmitName: true}

  # Express, since it is billed by the second and not by the step. It costs nothing while unused.
  LookWorkflow:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-look
      Type: EXPRESS
      DefinitionUri: functions/reconcile_leases/look.asl.json
      DefinitionSubstitutions:
        Steps: !GetAtt ReconcileLeases.Arn
      Policies:
        - Statement:
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt ReconcileLeases.Arn}

  # The only pass that holds write keys. It closes nothing.
  TryKeys:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/try_keys
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - !Ref ReadProviders
        - !Ref WriteProviders
        - !Ref StartWorkflows
        - !If [HasSigner, !Ref SignTransactions, !Ref AWS::NoValue]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules, OmitName: true}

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
                - !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-resume:*
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules, OmitName: true}

  # Layer 4. Neither this role nor PostChats's can reach the table.
  WatchSpend:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/watch_spend
      Policies:
        - !Ref ReadConfig
        - !Ref ReadProviders
        - Statement:
            - {Effect: Allow, Action: [s3:GetObject, s3:PutObject], Resource: !Sub "${BucketArn.Value}/spend/*"}
            - {Effect: Allow, Action: [sns:Publish, sns:ListSubscriptionsByTopic], Resource: !Ref Alerts}
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(5 minutes), State: !Ref Schedules, OmitName: true}

  # A pass invokes itself for each further account. These policies stand apart from the functions,
  # since a role cannot refer to the function that refers to it.

  ReconcileLeasesHandsOn:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: InvokeItself
      Roles: [!Ref ReconcileLeasesRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt ReconcileLeases.Arn}]

  PollEscrowHandsOn:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: InvokeItself
      Roles: [!Ref PollEscrowRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt PollEscrow.Arn}]

  TryKeysHandsOn:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: InvokeItself
      Roles: [!Ref TryKeysRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt TryKeys.Arn}]

  TickBudgetsHandsOn:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: InvokeItself
      Roles: [!Ref TickBudgetsRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt TickBudgets.Arn}]

  WatchSpendHandsOn:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: InvokeItself
      Roles: [!Ref WatchSpendRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt WatchSpend.Arn}]

  # The only role that can delete a snapshot. It can read which packs one has, but none of them.
  SweepBucket:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/sweep_bucket
      Timeout: 900
      Policies:
        - Statement:
            - {Effect: Allow, Action: dynamodb:BatchGetItem, Resource: !GetAtt TableArn.Value}
            - {Effect: Allow, Action: [s3:ListBucket, s3:ListBucketMultipartUploads], Resource: !GetAtt BucketArn.Value}
            - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${BucketArn.Value}/snapshots/*manifest.json"}
            - Effect: Allow
              Action: [s3:DeleteObject, s3:AbortMultipartUpload]
              Resource: [!Sub "${BucketArn.Value}/snapshots/*", !Sub "${BucketArn.Value}/launches/*"]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(60 minutes), State: !Ref Schedules, OmitName: true}

  # Workflows

  Pause:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/pause
      MemorySize: !Ref FunctionMemory
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - !Ref ReadProviders
        - !Ref WriteProviders
        - !If [HasSigner, !Ref SignTransactions, !Ref AWS::NoValue]
        - !Ref StartWorkflows
        - !Ref CallHooks
        - Statement:
            - Effect: Allow
              Action: [s3:PutObject, s3:GetObject, s3:ListMultipartUploadParts]
              Resource: !Sub "${BucketArn.Value}/snapshots/*"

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

  Resume:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/resume
      MemorySize: !Ref FunctionMemory
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - !Ref ReadProviders
        - !Ref WriteProviders
        - !Ref StartWorkflows
        - !Ref CallHooks
        - Statement:
            - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${BucketArn.Value}/launches/*"}

  ResumeWorkflow:
    Type: AWS::Serverless::StateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-resume
      DefinitionUri: functions/resume/resume.asl.json
      DefinitionSubstitutions:
        Steps: !GetAtt Resume.Arn
      Policies:
        - Statement:
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt Resume.Arn}

  # The API. Plain resources, because the local stack does not route a Serverless::HttpApi.

  Api:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/api
      MemorySize: !Ref FunctionMemory
      Timeout: 29
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - !Ref ReadProviders  # for the catalogue, and for a read at an owner's call
        - !Ref StartWorkflows
        - Statement:
            # A URL that it signs carries these rights, for one object.
            - {Effect: Allow, Action: [s3:GetObject, s3:PutObject], Resource: !Sub "${BucketArn.Value}/snapshots/*"}
            # To join a snapshot's packs into one file.
            - {Effect: Allow, Action: s3:ListBucketMultipartUploads, Resource: !GetAtt BucketArn.Value}
            - {Effect: Allow, Action: s3:ListMultipartUploadParts, Resource: !Sub "${BucketArn.Value}/snapshots/*"}
            - {Effect: Allow, Action: s3:PutObject, Resource: !Sub "${BucketArn.Value}/launches/*"}
            - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${BucketArn.Value}/spend/*"}

  # It outlives the stack, since each running agent has its address.
  Gateway:
    Type: AWS::ApiGatewayV2::Api
    Condition: MakesApi
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Name: !Ref AWS::StackName
      ProtocolType: HTTP

  GatewayIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !If [MakesApi, !Ref Gateway, !Ref ExistingApi]
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt Api.Arn
      PayloadFormatVersion: "2.0"

  GatewayRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !If [MakesApi, !Ref Gateway, !Ref ExistingApi]
      RouteKey: $default
      Target: !Sub integrations/${GatewayIntegration}

  GatewayStage:
    Type: AWS::ApiGatewayV2::Stage
    Properties:
      ApiId: !If [MakesApi, !Ref Gateway, !Ref ExistingApi]
      StageName: $default
      AutoDeploy: true
      DefaultRouteSettings: {ThrottlingRateLimit: 50, ThrottlingBurstLimit: 100}

  GatewayMayCallApi:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Api
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub
        - arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Id}/*
        - Id: !If [MakesApi, !Ref Gateway, !Ref ExistingApi]

  # Telling people

  Notify:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/notify
      MemorySize: 256
      Timeout: 120
      Policies:
        - !Ref ReadConfig
        - !Ref UseTable
        - Statement:
            - Effect: Allow
              Action: ssm:GetParameter
              Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/leaseguard/${AWS::StackName}/notify/*
            - {Effect: Allow, Action: sns:Publish, Resource: !Ref Alerts}
            # To learn whether anybody hears: the subscribers, and whether a chat is down.
            - {Effect: Allow, Action: sns:ListSubscriptionsByTopic, Resource: [!Ref Alerts, !Ref Alarms]}
            - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${BucketArn.Value}/chats/*"}
            - {Effect: Allow, Action: s3:GetObject, Resource: !Sub "${BucketArn.Value}/spend/*"}  # for the summary
            - Effect: Allow
              Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator, dynamodb:ListStreams]
              Resource: !If [MakesTable, !GetAtt Table.StreamArn, !Ref ExistingTableStream]
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Schedule:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(1 minute), State: !Ref Schedules, OmitName: true}

  # Not a SAM event, which would let the role read every stream in the account.
  NotifyOnNewEvents:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref Notify
      EventSourceArn: !If [MakesTable, !GetAtt Table.StreamArn, !Ref ExistingTableStream]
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
            Principal: {AWS: [!GetAtt NotifyRole.Arn, !GetAtt WatchSpendRole.Arn, !GetAtt PostChatsRole.Arn]}
            Action: sns:Publish
            Resource: !Ref Alerts

  AlertsByEmail:
    Type: AWS::SNS::Subscription
    Properties: {TopicArn: !Ref Alerts, Protocol: email, Endpoint: !Ref AlertEmail}

  AlertsForChats:
    Type: AWS::SNS::Subscription
    Properties:
      TopicArn: !Ref Alerts
      Protocol: sqs
      Endpoint: !GetAtt ChatQueue.Arn
      FilterPolicy: {chats: ["true"]}

  # Holds notices while a chat is down.
  ChatQueue:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 345600
      VisibilityTimeout: 120
      SqsManagedSseEnabled: true

  ChatQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref ChatQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sns.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt ChatQueue.Arn
            Condition: {ArnEquals: {aws:SourceArn: !Ref Alerts}}

  PostChats:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: functions/post_chats
      Environment:
        Variables:
          CHAT_QUEUE_URL: !Ref ChatQueue
      MemorySize: 256
      Timeout: 60
      Policies:
        - !Ref ReadConfig
        - Statement:
            - Effect: Allow
              Action: ssm:GetParameter
              Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/leaseguard/${AWS::StackName}/slack/*
            - Effect: Allow
              Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:SendMessage]
              Resource: !GetAtt ChatQueue.Arn
            # To report, once a day, that a chat is down.
            - {Effect: Allow, Action: sns:Publish, Resource: !Ref Alerts}
            - {Effect: Allow, Action: [s3:GetObject, s3:PutObject], Resource: !Sub "${BucketArn.Value}/chats/*"}

  PostChatsFromQueue:
    Type: AWS::Lambda::EventSourceMapping
    Properties:
      FunctionName: !Ref PostChats
      EventSourceArn: !GetAtt ChatQueue.Arn
      BatchSize: 4
      FunctionResponseTypes: [ReportBatchItemFailures]
      ScalingConfig: {MaximumConcurrency: 2}

  # Guarding the guard. No Lambda stands between an alarm and the e-mail.

  Alarms:
    Type: AWS::SNS::Topic

  AlarmsPolicy:
    Type: AWS::SNS::TopicPolicy
    Properties:
      Topics: [!Ref Alarms]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OnlyAlarmsPublish
            Effect: Allow
            Principal: {Service: cloudwatch.amazonaws.com}
            Action: sns:Publish
            Resource: !Ref Alarms
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}

  AlarmsByEmail:
    Type: AWS::SNS::Subscription
    Properties: {TopicArn: !Ref Alarms, Protocol: email, Endpoint: !Ref AlertEmail}

  # A good run reports 0 errors, so a minute with no report counts as a failure. Lambda dates an
  # error at its run's start, so the latest three minutes may be blank while a run is under way.

  PollEscrowIsDown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: PollEscrow has stopped, or keeps failing. Escrows may run dry. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]
      Metrics:
        - {Id: down, Expression: "FILL(errors, 1)"}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref PollEscrow}]}
            Period: 60
            Stat: Sum
      DatapointsToAlarm: 6
      EvaluationPeriods: 8
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: breaching

  ReconcileLeasesIsDown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: ReconcileLeases has stopped, or keeps failing. New and lost rentals go unseen. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]
      Metrics:
        - {Id: down, Expression: "FILL(errors, 1)"}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref ReconcileLeases}]}
            Period: 60
            Stat: Sum
      DatapointsToAlarm: 6
      EvaluationPeriods: 8
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: breaching

  TickBudgetsIsDown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: TickBudgets has stopped, or keeps failing. Limits are not kept. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]
      Metrics:
        - {Id: down, Expression: "FILL(errors, 1)"}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref TickBudgets}]}
            Period: 60
            Stat: Sum
      DatapointsToAlarm: 6
      EvaluationPeriods: 8
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: breaching

  TryKeysIsDown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: TryKeys has stopped, or keeps failing. A dead key would go unnoticed. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]
      Metrics:
        - {Id: down, Expression: "FILL(errors, 1)"}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref TryKeys}]}
            Period: 60
            Stat: Sum
      DatapointsToAlarm: 6
      EvaluationPeriods: 8
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: breaching

  WatchSpendIsDown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: WatchSpend has stopped, or keeps failing. The spend alert is out. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]
      Metrics:
        - {Id: down, Expression: "FILL(errors, 1)"}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref WatchSpend}]}
            Period: 60
            Stat: Sum
      DatapointsToAlarm: 15
      EvaluationPeriods: 15
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: breaching

  NotifyIsDown:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Notify has stopped, or keeps failing. No alerts are sent. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      OKActions: [!Ref Alarms]
      Metrics:
        - {Id: down, Expression: "FILL(errors, 1)"}
        - Id: errors
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/Lambda, MetricName: Errors, Dimensions: [{Name: FunctionName, Value: !Ref Notify}]}
            Period: 60
            Stat: Sum
      DatapointsToAlarm: 6
      EvaluationPeriods: 8
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: breaching

  PauseHasFailed:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A pause workflow failed. The next tick starts it again; see `leaseguard findings`.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{Name: StateMachineArn, Value: !Ref PauseWorkflow}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  ResumeHasFailed:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A resume workflow failed. The next tick starts it again; see `leaseguard jobs`.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/States
      MetricName: ExecutionsFailed
      Dimensions: [{Name: StateMachineArn, Value: !Ref ResumeWorkflow}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  SweepHasFailed:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub Old snapshots are not being removed, and go on costing. Run `aws logs tail ${Logs} --since 4h --filter-pattern ERROR`.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref SweepBucket}]
      Statistic: Sum
      Period: 10800
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 2
      TreatMissingData: notBreaching

  ChannelIsBehind:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: E-mail or the webhook is 15 minutes behind. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      Namespace: leaseguard
      MetricName: ChannelLagSeconds
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 900
      TreatMissingData: notBreaching

  # Not by the age of the oldest message, which leaves out one that was received three times.
  ChatIsBehind:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Slack, ntfy, Discord or Telegram is 15 minutes behind. Run `leaseguard doctor`.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - {Id: undelivered, Expression: waiting + taken}
        - Id: waiting
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/SQS, MetricName: ApproximateNumberOfMessagesVisible, Dimensions: [{Name: QueueName, Value: !GetAtt ChatQueue.QueueName}]}
            Period: 60
            Stat: Minimum
        - Id: taken
          ReturnData: false
          MetricStat:
            Metric: {Namespace: AWS/SQS, MetricName: ApproximateNumberOfMessagesNotVisible, Dimensions: [{Name: QueueName, Value: !GetAtt ChatQueue.QueueName}]}
            Period: 60
            Stat: Minimum
      DatapointsToAlarm: 15
      EvaluationPeriods: 15
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Passes run", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["AWS/Lambda", "Invocations", "FunctionName", "${PollEscrow}", {"label": "PollEscrow"}],
            ["AWS/Lambda", "Invocations", "FunctionName", "${ReconcileLeases}", {"label": "ReconcileLeases"}],
            ["AWS/Lambda", "Invocations", "FunctionName", "${TickBudgets}", {"label": "TickBudgets"}],
            ["AWS/Lambda", "Invocations", "FunctionName", "${WatchSpend}", {"label": "WatchSpend"}],
            ["AWS/Lambda", "Invocations", "FunctionName", "${Notify}", {"label": "Notify"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Failures", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["AWS/Lambda", "Errors", "FunctionName", "${PollEscrow}", {"label": "PollEscrow"}],
            ["AWS/Lambda", "Errors", "FunctionName", "${ReconcileLeases}", {"label": "ReconcileLeases"}],
            ["AWS/Lambda", "Errors", "FunctionName", "${TickBudgets}", {"label": "TickBudgets"}],
            ["AWS/Lambda", "Errors", "FunctionName", "${WatchSpend}", {"label": "WatchSpend"}],
            ["AWS/Lambda", "Errors", "FunctionName", "${Notify}", {"label": "Notify"}],
            ["AWS/Lambda", "Errors", "FunctionName", "${Pause}", {"label": "Pause"}],
            ["AWS/Lambda", "Errors", "FunctionName", "${Resume}", {"label": "Resume"}],
            ["AWS/Lambda", "Errors", "FunctionName", "${Api}", {"label": "Api"}],
            ["AWS/States", "ExecutionsFailed", "StateMachineArn", "${PauseWorkflow}", {"label": "Pause workflow"}],
            ["AWS/States", "ExecutionsFailed", "StateMachineArn", "${ResumeWorkflow}", {"label": "Resume workflow"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Longest pass, in milliseconds", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
            ["AWS/Lambda", "Duration", "FunctionName", "${PollEscrow}", {"label": "PollEscrow"}],
            ["AWS/Lambda", "Duration", "FunctionName", "${ReconcileLeases}", {"label": "ReconcileLeases"}],
            ["AWS/Lambda", "Duration", "FunctionName", "${TickBudgets}", {"label": "TickBudgets"}],
            ["AWS/Lambda", "Duration", "FunctionName", "${WatchSpend}", {"label": "WatchSpend"}]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Late deliveries", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
            ["leaseguard", "ChannelLagSeconds", "service", "${AWS::StackName}", {"label": "E-mail and webhook, in seconds"}],
            ["AWS/SQS", "ApproximateNumberOfMessagesNotVisible", "QueueName", "${ChatQueue.QueueName}", {"label": "Chats, in notices", "yAxis": "right"}]]}}]}

Outputs:
  ApiUrl:
    Description: The base URL of the API
    Value: !If [MakesApi, !GetAtt Gateway.ApiEndpoint, !Sub "https://${ExistingApi}.execute-api.${AWS::Region}.${AWS::URLSuffix}"]
  TableName:
    Value: !If [MakesTable, !Ref Table, !Ref ExistingTable]
  BucketName:
    Value: !If [MakesBucket, !Ref Bucket, !Ref ExistingBucket]
  AlertsTopic:
    Value: !Ref Alerts
  AlarmsTopic:
    Value: !Ref Alarms
  SigningKeyArn:
    Condition: HasSigner
    Value: !If [MakesKey, !GetAtt SigningKey.Arn, !Ref ExistingKey]
