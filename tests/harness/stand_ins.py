"""SNS, SSM and S3's small files in memory, since a round trip to MiniStack costs milliseconds.

Each holds a call to botocore's rules for it, and to the template's policies for its caller.
"""

import hashlib
import io
import itertools
import json
import threading
import time
from datetime import UTC, datetime
from types import SimpleNamespace

from botocore.validate import validate_parameters

from leaseguard.services import aws, settings

_SMALL_FILES = ("config/", "chats/", "spend/")
_LISTINGS = {  # the operation of each, and the action that it needs
    "list_objects_v2": ("ListObjectsV2", "ListBucket"),
    "list_multipart_uploads": ("ListMultipartUploads", "ListBucketMultipartUploads"),
}


class _StandIn:
    service = None

    def __init__(self, deployment):
        self._deployment, self._real = deployment, aws.client(self.service)
        self._lock = threading.Lock()

    def get_paginator(self, name):
        return SimpleNamespace(paginate=lambda **call: [getattr(self, name)(**call)])

    def _admit(self, operation, call, resource, action=None, noted_as=None):
        model = self._real.meta.service_model.operation_model(operation)
        validate_parameters(call, model.input_shape)
        actions = [f"{self.service}:{action or operation}"]
        self._deployment.authorize(noted_as or operation, call, actions, resource)

    def _error(self, code, operation):
        return self._real.exceptions.from_code(code)({"Error": {"Code": code}}, operation)


class Topic(_StandIn):
    """Both topics, with the mailbox and the chats' queue behind the one for alerts."""

    service = "sns"

    def __init__(self, deployment):
        super().__init__(deployment)
        self.emails, self._unread, self._queue = [], [], []
        self.links = []  # from the e-mails that ask for a confirmation
        self._topics = {name: deployment.stack.resources[name] for name in ("Alerts", "Alarms")}
        self._by_email = {
            (topic, "alerts@example.com"): "protected" for topic in self._topics.values()
        }

    def __getattr__(self, name):
        return getattr(self._real, name)

    def set_up_by_clicks(self):
        self._by_email = dict.fromkeys(self._by_email, "confirmed")

    def scan_mail(self, name="Alerts"):
        """A mail scanner opens the link to unsubscribe."""
        for key, state in self._by_email.items():
            if key[0] == self._topics[name] and state == "confirmed":
                self._by_email[key] = "Deleted"

    def subscribe(self, **call):
        self._admit("Subscribe", call, call["TopicArn"])
        topic, address = key = call["TopicArn"], call["Endpoint"]
        if not self._is_on(key):
            self._by_email[key] = "PendingConfirmation"
            query = f"TopicArn={topic}&Token={address.encode().hex()}&Endpoint={address}"
            self.links.append(f"https://sns.example/confirmation.html?{query}")

    def confirm_subscription(self, **call):
        self._admit("ConfirmSubscription", call, call["TopicArn"])
        for topic, address in self._by_email:
            if (topic, address.encode().hex()) == (call["TopicArn"], call["Token"]):
                if not self._is_on((topic, address)):
                    is_protected = call.get("AuthenticateOnUnsubscribe") == "true"
                    self._by_email[topic, address] = "protected" if is_protected else "confirmed"
                return
        raise self._error("InvalidParameter", "ConfirmSubscription")

    def unsubscribe(self, **call):
        del self._by_email[tuple(call["SubscriptionArn"].rsplit(":", 1))]

    def get_subscription_attributes(self, **call):
        is_protected = self._by_email[tuple(call["SubscriptionArn"].rsplit(":", 1))] == "protected"
        return {"Attributes": {"ConfirmationWasAuthenticated": json.dumps(is_protected)}}

    def list_subscriptions_by_topic(self, **call):
        self._admit("ListSubscriptionsByTopic", call, topic := call["TopicArn"])
        rows = [
            ("email", key[1], ":".join(key) if self._is_on(key) else state)
            for key, state in self._by_email.items()
            if key[0] == topic
        ]
        if topic == self._topics["Alerts"]:
            queue = self._deployment.environment_of("Notify")["CHAT_QUEUE"]
            rows.append(("sqs", queue, f"{topic}:slack"))
        fields = ("Protocol", "Endpoint", "SubscriptionArn")
        return {"Subscriptions": [dict(zip(fields, row, strict=True)) for row in rows]}

    def _is_on(self, key):
        return self._by_email.get(key) in ("confirmed", "protected")

    def publish(self, **call):
        self._admit("Publish", call, call["TopicArn"])
        if call["TopicArn"] != self._deployment.stack.resources["Alerts"]:
            raise self._error("NotFound", "Publish")
        if len(call["Message"].encode()) > 256 * 1024:
            raise self._error("InvalidParameter", "Publish")
        marks = {name: {"Value": v["StringValue"]} for name, v in call["MessageAttributes"].items()}
        for_chats, urgent = (marks[name]["Value"] == "true" for name in ("chats", "urgent"))
        email = SimpleNamespace(subject=call["Subject"], body=call["Message"], urgent=urgent)
        email.for_chats = for_chats
        email.at = time.time()
        with self._lock:
            self.emails.append(email)
            if any(self._is_on(key) for key in self._by_email if key[0] == call["TopicArn"]):
                self._unread.append(email)
            if for_chats:
                sent = {"Subject": email.subject, "Message": email.body, "MessageAttributes": marks}
                body = json.dumps(sent | {"Timestamp": datetime.now(UTC).isoformat()})
                self._queue.append({"messageId": str(len(self.emails)), "body": body})

    def new_emails(self):
        with self._lock:
            emails, self._unread = self._unread, []
        return emails

    def take_chat_queue(self):
        with self._lock:
            records, self._queue = self._queue, []
        return records


class Queue(_StandIn):
    """What the sender puts back. MiniStack would delay it by the wall clock."""

    service = "sqs"

    def __init__(self, deployment):
        super().__init__(deployment)
        self.put_back, self._ids = [], itertools.count()

    def __getattr__(self, name):
        return getattr(self._real, name)

    def send_message(self, **call):
        assert call["QueueUrl"] == self._deployment.stack.resources["ChatQueue"]
        self._admit("SendMessage", call, self._deployment.environment_of("Notify")["CHAT_QUEUE"])
        record = {"messageId": f"copy-{next(self._ids)}", "body": call["MessageBody"]}
        self.put_back.append((call["DelaySeconds"], record))


class Parameters(_StandIn):
    service = "ssm"

    def __init__(self, deployment):
        super().__init__(deployment)
        self._stored = {}

    def put_parameter(self, **call):
        self._admit("PutParameter", call, self._arn(call["Name"]))
        if call["Name"] in self._stored and not call.get("Overwrite"):
            raise self._error("ParameterAlreadyExists", "PutParameter")
        self._stored[call["Name"]] = {field: call[field] for field in ("Name", "Type", "Value")}

    def get_parameter(self, **call):
        self._admit("GetParameter", call, self._arn(call["Name"]))
        if call["Name"] not in self._stored:
            raise self._error("ParameterNotFound", "GetParameter")
        return {"Parameter": self._shown(call["Name"], call)}

    def delete_parameter(self, **call):
        self._admit("DeleteParameter", call, self._arn(call["Name"]))
        if not self._stored.pop(call["Name"], None):
            raise self._error("ParameterNotFound", "DeleteParameter")

    def get_parameters_by_path(self, **call):
        self._admit("GetParametersByPath", call, self._arn(call["Path"]))
        assert call["Recursive"]
        root = call["Path"].rstrip("/") + "/"
        return {"Parameters": [self._shown(n, call) for n in self._stored if n.startswith(root)]}

    def _shown(self, name, call):
        parameter = self._stored[name]
        sealed = parameter["Type"] == "SecureString" and not call.get("WithDecryption")
        return parameter | ({"Value": "encrypted"} if sealed else {})

    def _arn(self, name):
        return self._deployment.arn("ssm", f"parameter{name}")


class Bucket(_StandIn):
    """Snapshots and launches stay on MiniStack, where agents reach them by signed URLs."""

    service = "s3"

    def __init__(self, deployment):
        super().__init__(deployment)
        self.reached_ministack = False  # until it has, the bucket there is empty
        self._files = {}

    def __getattr__(self, name):
        self.reached_ministack = True
        return getattr(self._real, name)

    def put_object(self, **call):
        if not self._keeps(call):
            self.reached_ministack = True
            return self._real.put_object(**call)
        self._admit("PutObject", call, f"arn:aws:s3:::{call['Bucket']}/{call['Key']}")
        etag = f'"{hashlib.md5(call["Body"]).hexdigest()}"'
        with self._lock:
            old = self._files.get(call["Key"], {}).get("ETag")
            if "IfMatch" in call and not old:
                raise self._error("NoSuchKey", "PutObject")
            if call.get("IfMatch", old) != old or ("IfNoneMatch" in call and old):
                raise self._error("PreconditionFailed", "PutObject")
            kept = {"Body": call["Body"], "Metadata": call.get("Metadata", {}), "ETag": etag}
            self._files[call["Key"]] = kept
        return {"ETag": etag}

    def get_object(self, **call):
        if not self._keeps(call):
            return self._real.get_object(**call)
        bucket = f"arn:aws:s3:::{call['Bucket']}"
        noted_as = "GetConfig" if call["Key"] == settings.CONFIG_KEY else None
        self._admit("GetObject", call, f"{bucket}/{call['Key']}", noted_as=noted_as)
        if file := self._files.get(call["Key"]):
            return file | {"Body": io.BytesIO(file["Body"])}
        # S3 says that a file is missing only to those who may list the bucket.
        allowed = self._deployment.allows("s3:ListBucket", bucket)
        raise self._error("NoSuchKey" if allowed else "AccessDenied", "GetObject")

    def get_paginator(self, name):
        if self.reached_ministack or name not in _LISTINGS:
            return self._real.get_paginator(name)

        def paginate(**call):
            assert not call["Prefix"].startswith(_SMALL_FILES)
            operation, action = _LISTINGS[name]
            self._admit(operation, call, f"arn:aws:s3:::{call['Bucket']}", action)
            return [{}]

        return SimpleNamespace(paginate=paginate)

    def _keeps(self, call):
        ours = call["Bucket"] == self._deployment.stack.resources["Bucket"]
        return ours and call["Key"].startswith(_SMALL_FILES)


class Invoker:
    """Lambda's queue of asynchronous invocations, for a function that calls itself."""

    def __init__(self, deployment):
        self._deployment, self._name = deployment, deployment.running

    def invoke(self, **call):
        assert call["InvocationType"] == "Event"
        arn = self._deployment.arn_of(self._name)
        self._deployment.authorize("Invoke", call, ["lambda:InvokeFunction"], arn)
        self._deployment.invoke_later(self._name, json.loads(call["Payload"]))
