# One repository on GitHub, for git and `gh`: reading it, and with `push`, those branches, pull requests and comments.
#
# Only what is listed passes. So there is no merge, no review, no edit of a pull request, no release, no workflow run,
# and no commit or ref through the API.
#
# Each $word is filled in from the `include`. An entry with `when` counts only if that has a value.
rules:
  - allow: $host
    credentials: [$credentials]
    git:
      - repo: $repo
        push: [$push]
    http:
      - allow: POST /$repo.git/info/lfs/objects/batch
      - allow: GET /$repo.git/info/lfs/**
      - allow: [PUT /$repo.git/info/lfs/objects/**, POST /$repo.git/info/lfs/**/verify]
        when: push

  - allow: $api
    credentials: [$credentials]
    http:
      - allow: [GET $rest/, GET $rest/meta, GET $rest/user, GET $rest/rate_limit]
      # Not all of the repository: its hooks, variables and alerts hold secrets, and a timeline quotes other repositories.
      - allow:
          - GET $rest/repos/$repo
          - GET $rest/repos/$repo/readme
          - GET $rest/repos/$repo/contents/**
          - GET $rest/repos/$repo/commits/**
          - GET $rest/repos/$repo/branches
          - GET $rest/repos/$repo/tags
          - GET $rest/repos/$repo/git/**
          - GET $rest/repos/$repo/pulls/**
          - GET $rest/repos/$repo/issues
          - GET $rest/repos/$repo/issues/*
          - GET $rest/repos/$repo/issues/*/comments
          - GET $rest/repos/$repo/issues/comments/*
          - GET $rest/repos/$repo/labels/**
          - GET $rest/repos/$repo/milestones/**
          - GET $rest/repos/$repo/releases/**
          - GET $rest/repos/$repo/check-runs/**
          - GET $rest/repos/$repo/actions/runs/**
          - GET $rest/repos/$repo/actions/jobs/**
          - GET $rest/repos/$repo/actions/workflows/**
      - allow: [POST $rest/repos/$repo/issues/*/comments, POST $rest/repos/$repo/pulls/*/comments/*/replies]
        when: push
    graphql:
      - path: $graphql
      - allow: [query __type, query __schema, query rateLimit]
      - allow: query viewer
        fields: [id, login, name]
      # An owner or an author leads on to every repository that the login can read. So the fields are listed too.
      - allow: query repository
        arguments: {owner: $owner, name: $name}
        fields:
          - "{,owner,defaultBranchRef,ref,ref.target,object,labels,milestones,releases,assignableUsers}.*"
          - "{issueTemplates,pullRequestTemplates,primaryLanguage,licenseInfo,latestRelease}.*"
          - parent.{id,databaseId,name,nameWithOwner,sshUrl,description,hasIssuesEnabled,hasWikiEnabled,viewerPermission}
          - parent.{owner.id,owner.login,defaultBranchRef.name}
          - "{issue,issues,pullRequest,pullRequests,issueOrPullRequest}.{,assignees,labels,milestone}.*"
          - "{issue,issues,pullRequest,pullRequests,issueOrPullRequest}.{,comments}.{,author,reactionGroups,reactionGroups.users}.*"
          - "{issue,issues,pullRequest,pullRequests,issueOrPullRequest}.projectItems.{totalCount,hasNextPage,endCursor,id}"
          - "{issue,issues,pullRequest,pullRequests,issueOrPullRequest}.projectItems.{project.id,project.title,fieldValueByName.optionId,fieldValueByName.name}"
          - "{issue,issues,issueOrPullRequest}.{issueType,subIssuesSummary}.*"
          - "{issue,issues,issueOrPullRequest}.{parent,subIssues,blockedBy,blocking}.{totalCount,id,number,title,url,state,repository.nameWithOwner}"
          - "{pullRequest,pullRequests}.{files,mergedBy,mergeCommit,potentialMergeCommit,autoMergeRequest,autoMergeRequest.enabledBy}.*"
          - "{pullRequest,pullRequests}.{headRepository.id,headRepository.name,headRepository.nameWithOwner,headRepositoryOwner.*}"
          - "{pullRequest,pullRequests}.reviewRequests.{totalCount,requestedReviewer.{__typename,login,name,slug,organization.login}}"
          - "{pullRequest,pullRequests}.{reviews,latestReviews,reviews.comments,reviewThreads.comments}.{,author,commit,reactionGroups,reactionGroups.users}.*"
          - "{pullRequest,pullRequests}.{reviewThreads,commits,commits.commit,commits.commit.authors,commits.commit.authors.user}.*"
          - "{pullRequest,pullRequests}.commits.commit.statusCheckRollup.{,contexts,contexts.checkSuite.workflowRun,contexts.checkSuite.workflowRun.workflow}.*"
      # An id does not tell its repository. So the entries that take one have GitHub asked first, with this query.
      - allow: query node
        fields: [nameWithOwner, repository.nameWithOwner]
      - allow: query node  # For `gh pr checks`.
        lookup:
          argument: id
          query: "query($$value: ID!) { node(id: $$value) { ... on RepositoryNode { repository { nameWithOwner } } } }"
          equals: $repo
        fields:
          - commits.commit.statusCheckRollup.contexts.{__typename,name,context,description,state,status,conclusion,isRequired}
          - commits.commit.statusCheckRollup.contexts.{targetUrl,detailsUrl,createdAt,startedAt,completedAt,hasNextPage,endCursor}
          - commits.commit.statusCheckRollup.contexts.checkSuite.workflowRun.{event,workflow.name}
      - allow: mutation createPullRequest
        when: branch
        arguments: {input.headRefName: [$branch, "$owner:$branch"]}
        lookup:
          argument: input.repositoryId
          query: "query($$value: ID!) { node(id: $$value) { ... on Repository { nameWithOwner } } }"
          equals: $repo
        fields: ["pullRequest.{id,number,url}"]
      - allow: mutation addComment
        when: push
        lookup:
          argument: input.subjectId
          query: "query($$value: ID!) { node(id: $$value) { ... on RepositoryNode { repository { nameWithOwner } } } }"
          equals: $repo
        fields: [clientMutationId, "commentEdge.{id,url}"]
