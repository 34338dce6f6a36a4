"""Which authorizer each route of the gateway gets. ministack answers a preflight before it looks at routes."""

from typing import Any

import pytest

from harness.template import TEMPLATE, Resolved, resources

PUBLIC = {"ANY /_public/{proxy+}", "POST /_public/{proxy+}"}
PREFLIGHT, IAM_PREFLIGHT = "OPTIONS /{proxy+}", "OPTIONS /_iam/{proxy+}"
ORIGINS = "https://a.example,http://localhost:1"
ALL_OPEN = {"PublicRoutes": "true", "AllowIamCallers": "true", "CorsOrigins": ORIGINS}


def routes(**parameters: str) -> dict[str, Any]:
    made = [Resolved(**parameters).properties(name) for name in resources("AWS::ApiGatewayV2::Route")]
    return {route["RouteKey"]: route for route in made if route}


def anonymous(**parameters: str) -> set[str]:
    return {key for key, route in routes(**parameters).items() if route["AuthorizationType"] == "NONE"}


@pytest.mark.parametrize(
    ("parameters", "kind", "authorizer"),
    [
        ({}, "AWS_IAM", None),
        ({"JwtIssuer": "https://issuer.example"}, "JWT", {"Ref": "JwtAuthorizer"}),
        (
            {"AuthorizerFunctionArn": "arn:aws:lambda:us-east-1:111122223333:function:gate"},
            "CUSTOM",
            {"Ref": "FunctionAuthorizer"},
        ),
    ],
)
def test_by_default_every_route_has_the_stacks_authorizer(parameters, kind, authorizer):
    guards = {
        key: (route["AuthorizationType"], route.get("AuthorizerId")) for key, route in routes(**parameters).items()
    }
    assert guards == dict.fromkeys(guards, (kind, authorizer))
    opened = routes(**parameters, **ALL_OPEN)
    assert {key for key, route in opened.items() if "AuthorizerId" in route} <= {"$default", "POST /{proxy+}"}
    assert {opened[f"{method} /_iam/{{proxy+}}"]["AuthorizationType"] for method in ["ANY", "POST"]} == {"AWS_IAM"}


def test_each_parameter_opens_only_its_own_routes():
    assert anonymous(PublicRoutes="true") == PUBLIC
    assert anonymous(AllowIamCallers="true") == set()
    assert anonymous(CorsOrigins=ORIGINS) == {PREFLIGHT}
    assert anonymous(**ALL_OPEN) == PUBLIC | {PREFLIGHT, IAM_PREFLIGHT}


def test_every_anonymous_route_has_a_throttle_of_its_own():
    throttles = Resolved(**ALL_OPEN, AnonymousRateLimit="7").properties("ApiStage")["RouteSettings"]
    seven = {"ThrottlingRateLimit": "7", "ThrottlingBurstLimit": "7"}
    assert throttles == dict.fromkeys(anonymous(**ALL_OPEN), seven)


def test_a_websocket_is_off_by_default_and_has_the_anonymous_throttle():
    assert not Resolved().properties("LiveApi")
    stage = Resolved(LiveNotices="true", AnonymousRateLimit="7").properties("LiveStage")
    seven = {"ThrottlingRateLimit": "7", "ThrottlingBurstLimit": "7"}
    assert stage["RouteSettings"] == {"$default": seven}


def test_the_stage_throttles_only_routes_that_are_made_before_it():
    """API Gateway fails a deploy whose stage names a route that is not there."""
    made_before = [Resolved().properties(name) for name in TEMPLATE["Resources"]["ApiStage"]["DependsOn"]]
    assert {route["RouteKey"] for route in made_before} == set(Resolved().properties("ApiStage")["RouteSettings"])


@pytest.mark.parametrize("value", ["*", "https://a.example/", "https://A.example", "a.example", "https://a, https://b"])
def test_what_no_browser_would_send_as_its_origin_is_refused(value):
    with pytest.raises(ValueError, match="does not allow"):
        Resolved(CorsOrigins=value)


@pytest.mark.parametrize("value", ["capacitor://localhost", "https://a.example,ionic://localhost"])
def test_an_origin_that_the_gateway_would_fail_on_is_refused_before_the_deploy(value):
    with pytest.raises(ValueError, match="does not allow"):
        Resolved(CorsOrigins=value)


def test_the_gateway_has_no_list_of_headers_beside_the_apps():
    cors = Resolved(CorsOrigins=ORIGINS).properties("Api")["CorsConfiguration"]
    assert cors["AllowHeaders"] == ["authorization", "*"]


@pytest.mark.parametrize("claim", ["tenant", "cognito:groups", "/organization/id", "/https:~1~1a.example~1org/id"])
def test_the_tenants_claim_may_be_a_name_or_a_pointer(claim):
    Resolved(TenantClaim=claim)
